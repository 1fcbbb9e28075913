<!DOCTYPE qgis>
<qgis version="3.22.0" styleCategories="Symbology">
  <pipe>
    <rasterrenderer type="singlebandpseudocolor" band="{{ band }}" opacity="1" alphaBand="-1"
        classificationMin="{{ stops[0][0] }}" classificationMax="{{ stops[-1][0] }}">
      <rastershader>
        <colorrampshader colorRampType="INTERPOLATED" classificationMode="1" clip="0"
            minimumValue="{{ stops[0][0] }}" maximumValue="{{ stops[-1][0] }}">
          {% for value, colour, alpha, label in stops %}
          <item value="{{ value }}" color="{{ colour }}" alpha="{{ alpha }}" label="{{ label }}"/>
          {% endfor %}
          <rampLegendSettings useContinuousLegend="0"/>
        </colorrampshader>
      </rastershader>
    </rasterrenderer>
  </pipe>
</qgis>
